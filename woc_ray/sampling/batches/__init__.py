"""Drawing through the providers' Batch APIs: submit, poll, recover. It runs in the driver, since it mostly waits.

A sample's steps, the budget and the retry rules are those of live requests.
"""
