"""The work behind `flows/promotion.py`: one release on its way through the waves."""
