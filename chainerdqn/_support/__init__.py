"""What every layer uses: errors, checked settings, atomic files, memory limits, generators and format versions."""
