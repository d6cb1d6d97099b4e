"""Models, and the CRDs made from them. Only some of these modules import pydantic."""
