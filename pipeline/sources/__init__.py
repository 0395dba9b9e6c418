"""Where pictures come from: files, images, pipes and cameras."""
