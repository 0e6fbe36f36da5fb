"""CSV files and workbooks as people save them. No images and no PostgreSQL."""
