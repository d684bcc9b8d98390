# Sourced by the scripts in tools/. `set_up PART...` installs those parts of the environment, then
# exports what it takes to run the checkout's code with $python.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
python=$root/.venv/bin/python

set_up() {
  "${PYTHON:-python3}" "$root/build_tools/environment.py" install "$@"
  PYTHONPATH=$root
  for import_root in compiler integrations/tensorflow integrations/tflite runtime tools; do
    PYTHONPATH+=:$root/$import_root
  done
  # PYTHONSAFEPATH keeps the files of the current folder from standing in for modules.
  export PYTHONPATH PYTHONSAFEPATH=1
  # Bazel's tests run in other folders.
  if [[ -n ${TFLOWER_MODELS:-} && $TFLOWER_MODELS != /* ]]; then
    export TFLOWER_MODELS=$PWD/$TFLOWER_MODELS
  fi
}
