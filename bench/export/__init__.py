"""`bench adopt`: writes a directory that trains one workload on one backend, without stepbench."""
