"""Real Kubernetes nodes, in Linux namespaces of their own. The service is `cluster.RealNodes`.

    the sandbox
      supervisor     in the host's network: relays connections, serves images, and cleans up
        hub          the first process of the namespaces: a bridge between the nodes
          node 1, 2  containerd and the kubelet

The control plane, CoreDNS, Kueue and KubeRay run in the hub's namespaces. The supervisor ends when the sandbox does,
and the kernel then ends every process in them.
"""
