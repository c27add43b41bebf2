"""Pictures through Matplotlib and files for ParaView, both drawn on simplices."""
