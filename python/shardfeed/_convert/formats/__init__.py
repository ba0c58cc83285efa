"""One module per format. `detect` tells them apart by content."""
