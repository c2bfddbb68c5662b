<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <!-- A small machine: a fat tree of 16 nodes, a rack of 4 behind a backbone, and a file server. -->
  <zone id="machine" routing="Floyd">
    <cluster id="tree" prefix="node" radical="10-25" suffix="" speed="2Tf" core="32" bw="100Gbps" lat="200ns"
             topology="FAT_TREE" topo_parameters="2;4,4;1,2;1,1"/>
    <cluster id="rack" prefix="spare" radical="0-3" suffix="" speed="1Tf" core="16" bw="25Gbps" lat="1us"
             bb_bw="50Gbps" bb_lat="500ns" router_id="rack_switch"/>
    <zone id="storage" routing="None">
      <host id="files" speed="0f">
        <prop id="pfs_host" value="true"/>
      </host>
    </zone>

    <link id="trunk" bandwidth="40Gbps" latency="2us" sharing_policy="SPLITDUPLEX"/>
    <link id="disks" bandwidth="4GBps" latency="10us"/>

    <zoneRoute src="tree" dst="rack" gw_src="node10" gw_dst="rack_switch">
      <link_ctn id="trunk" direction="UP"/>
    </zoneRoute>
    <zoneRoute src="rack" dst="storage" gw_src="rack_switch" gw_dst="files">
      <link_ctn id="disks"/>
    </zoneRoute>
  </zone>
</platform>
