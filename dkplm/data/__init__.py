"""The one input layer: a file, folder, frame or list as named fields with their place, and the text unaltered."""
