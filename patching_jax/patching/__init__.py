"""NN-Patching (Kauschke and Lehmann, 2019) and the methods it is compared with."""
