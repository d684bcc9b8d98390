import sys

from tflower_tools.cli import main

sys.exit(main())
