"""Simulated nodes: what a kubelet, a scheduler, a provisioner and a load balancer would write."""
