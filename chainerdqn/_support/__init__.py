"""What every layer uses: errors, messages, checked settings, files, the operating system, seeds and saved state."""
