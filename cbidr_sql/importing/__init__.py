"""From a folder of images and a table to a collection: `cbidr import`."""
