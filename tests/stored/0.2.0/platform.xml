<?xml version="1.0"?>
<platform version="4.1">
  <cluster id="rack" prefix="node" suffix="" radical="0-3" speed="1Gf" bw="100Gbps" lat="100ns"/>
</platform>
