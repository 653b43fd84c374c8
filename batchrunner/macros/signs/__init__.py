"""What a reply says of itself: that it is an error, or one page of several.

Reading that is a guess, so it only ever keeps a key from being done. It never fetches a page.
"""
