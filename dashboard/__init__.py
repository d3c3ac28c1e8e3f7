"""The Streamlit pages and the HTML report. They read results through `bench`, and compute no statistic."""
