"""A loaded model, and all that it does: predict, embed, fill, explain, extract and export."""
