"""The count-min sketch (Cormode and Muthukrishnan 2005), and the decayed counts that it holds."""
