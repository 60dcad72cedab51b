"""The fault run: numbered traffic through workers and brokers that keep failing, then an audit of the topics.

python -m tests.service.faults --events 1000000 --faults 200
"""
