"""Which rows are no independent evidence about each other: copies, shoots and named groups.

Scored against its own kin, a row looks far more typical than a new input ever will, and thresholds
set on such scores cover far too little.
"""
