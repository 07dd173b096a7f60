"""What a kernel computes with: scalars, layouts, pointers, views and registers."""
