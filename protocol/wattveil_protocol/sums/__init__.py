"""The two secure sums behind one interface, and the choice between them.

The masks' arithmetic is in `secure_sum/`. Each sum's exchange of messages is in the folder `sums/` of the
gateway's engine and of the server's study.
"""
