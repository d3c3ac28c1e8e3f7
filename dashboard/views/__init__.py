"""The content of each page, as blocks. No module here imports Streamlit, so the report can use them too."""
