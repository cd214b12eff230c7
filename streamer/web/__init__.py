"""The monitor and labelling pages."""
