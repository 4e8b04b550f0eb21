"""What is made of a mask: regions, measurements, polygons, a figure and the saved files."""
