"""unraster turns images into graphs. Importing this module is instant: it loads no torch."""
