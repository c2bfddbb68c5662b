<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <zone id="site" routing="Full">
    <cluster id="compute" prefix="node" suffix="" radical="10-73" speed="2Tf" bw="200Gbps" lat="1us">
      <prop id="num_gpus" value="4"/>
      <prop id="flops_per_gpu" value="50Tf"/>
      <prop id="gpu_to_gpu_bw" value="100GBps"/>
      <prop id="node_local_bb" value="true"/>
      <prop id="bb_read_bw" value="6GBps"/>
      <prop id="bb_write_bw" value="3GBps"/>
    </cluster>
    <cluster id="storage" prefix="pfs" suffix="" radical="0-3" speed="0f" bw="100Gbps" lat="1us">
      <prop id="pfs_host" value="true"/>
    </cluster>
    <link id="to_storage" bandwidth="40GBps" latency="10us" sharing_policy="SPLITDUPLEX"/>
    <zoneRoute src="compute" dst="storage" gw_src="nodecompute_router" gw_dst="pfsstorage_router">
      <link_ctn id="to_storage" direction="UP"/>
    </zoneRoute>
  </zone>
</platform>
