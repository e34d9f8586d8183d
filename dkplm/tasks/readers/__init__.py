"""The file layouts that several tasks share."""
