"""What any program needs: errors, files, tables and the console."""
