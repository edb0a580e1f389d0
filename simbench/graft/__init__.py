"""Graft-mobile mRNA from allele counts (Tomkins et al. 2022)."""
