"""Usage: quantize.py FLOAT.tflite RECIPE OUTPUT.tflite, with the quantizer's own Python."""

import sys
from pathlib import Path

from ai_edge_quantizer import quantizer, recipe

if __name__ == "__main__":
    source, name, output = sys.argv[1:]
    model = quantizer.Quantizer(source)
    model.load_quantization_recipe(getattr(recipe, name)())
    Path(output).write_bytes(model.quantize().quantized_model)
