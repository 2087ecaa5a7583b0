"""What several jobs share for reading files: images and volumes, photographs, masks, arrays and folder layouts."""
