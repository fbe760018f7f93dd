"""What every layer uses: arrays, devices, errors, files, progress and text."""
