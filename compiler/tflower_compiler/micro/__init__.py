"""Code for microcontrollers: scalar kernels, and one block of RAM that is planned ahead."""
