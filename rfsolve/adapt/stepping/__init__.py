"""The one time stepper: a step, the control of its length and its mesh, and the march."""
