"""Every process that the tests start runs this first."""

import gc

# Importing torch and transformers otherwise spends a second in full collections that free nothing.
gc.set_threshold(*gc.get_threshold()[:2], 1000)
