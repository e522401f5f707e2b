"""What any program needs: errors, files, tables, downloads, the console."""
