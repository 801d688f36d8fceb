"""What people say of their photos: names and boxes, from the usual files."""
