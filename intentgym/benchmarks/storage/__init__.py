"""The last stage of a benchmark, `write_results`, and the chunks from which a run resumes."""
