"""What the tests of tests/released share.

Those tests hold two promises. What was written against a release keeps working, and what a release
stored, in a journal or in AWS, opens whole in every later one.

The files under tests/released/golden and tests/journals were written by released code. They are
never edited and never regenerated: when a test disagrees with one, the source is what must change.
To pin a later release, add its commit to `programs.RELEASES` and run `recorder` for it.
"""
