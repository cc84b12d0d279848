apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
resolvConf: ''
# Nobody asks it for logs, and the key for its server would take seconds to make.
enableServer: false
tlsCertFile: /dev/null
tlsPrivateKeyFile: /dev/null
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: { memory.available: 10Mi }
imageGCHighThresholdPercent: 100
