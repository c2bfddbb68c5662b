"""The flags, connection matrices and topology files of htsim_uec, the Ultra Ethernet simulator of htsim."""
