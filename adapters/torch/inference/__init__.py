"""The parts of `bench adopt --mode infer` that need torch."""
