"""Variables, which behave as TensorFlow's do. `rewrites.resources` has declared them."""

from tflower_tf.lowerings import variables
from tflower_tflite.general.registry import lowers

lowers("tfl.var_handle")(variables.var_handle)
lowers("tfl.read_variable")(variables.read_variable)
lowers("tfl.assign_variable")(variables.assign_variable)
