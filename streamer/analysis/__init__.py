"""`analyze`: recordings in, and tables, summaries and plots out."""
