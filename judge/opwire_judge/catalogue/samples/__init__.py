"""Each op family's inputs, chosen by the kinds of fault that they expose."""
