"""From a collection's images to a trained network: what the modules in `methods` build on."""
