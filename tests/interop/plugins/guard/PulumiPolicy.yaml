runtime: python
