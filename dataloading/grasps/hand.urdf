<!-- Boxes and capsules with the dimensions of a Shadow Hand, and the joints that DexGraspNet names.
     The fingers point along z, and close towards -y. -->
<robot name="hand">
  <link name="palm">
    <collision><origin xyz="0.011 0 0.038"/><geometry><box size="0.064 0.0222 0.098"/></geometry></collision>
    <collision><origin xyz="-0.032 0 0.014"/><geometry><box size="0.022 0.0222 0.05"/></geometry></collision>
  </link>

  <link name="ffknuckle"/>
  <joint name="robot0:FFJ3" type="revolute"><parent link="palm"/><child link="ffknuckle"/><origin xyz="0.033 0 0.095"/>
    <axis xyz="0 1 0"/><limit lower="-0.349" upper="0.349" effort="1" velocity="1"/></joint>
  <link name="ffproximal">
    <collision><origin xyz="0 0 0.0225"/><geometry><capsule radius="0.01" length="0.045"/></geometry></collision>
  </link>
  <joint name="robot0:FFJ2" type="revolute"><parent link="ffknuckle"/><child link="ffproximal"/><origin xyz="0 0 0"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="ffmiddle">
    <collision><origin xyz="0 0 0.0125"/><geometry><capsule radius="0.00805" length="0.025"/></geometry></collision>
  </link>
  <joint name="robot0:FFJ1" type="revolute"><parent link="ffproximal"/><child link="ffmiddle"/><origin xyz="0 0 0.045"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="ffdistal">
    <collision><origin xyz="0 0 0.012"/><geometry><capsule radius="0.00705" length="0.024"/></geometry></collision>
  </link>
  <joint name="robot0:FFJ0" type="revolute"><parent link="ffmiddle"/><child link="ffdistal"/><origin xyz="0 0 0.025"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>

  <link name="mfknuckle"/>
  <joint name="robot0:MFJ3" type="revolute"><parent link="palm"/><child link="mfknuckle"/><origin xyz="0.011 0 0.099"/>
    <axis xyz="0 1 0"/><limit lower="-0.349" upper="0.349" effort="1" velocity="1"/></joint>
  <link name="mfproximal">
    <collision><origin xyz="0 0 0.0225"/><geometry><capsule radius="0.01" length="0.045"/></geometry></collision>
  </link>
  <joint name="robot0:MFJ2" type="revolute"><parent link="mfknuckle"/><child link="mfproximal"/><origin xyz="0 0 0"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="mfmiddle">
    <collision><origin xyz="0 0 0.0125"/><geometry><capsule radius="0.00805" length="0.025"/></geometry></collision>
  </link>
  <joint name="robot0:MFJ1" type="revolute"><parent link="mfproximal"/><child link="mfmiddle"/><origin xyz="0 0 0.045"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="mfdistal">
    <collision><origin xyz="0 0 0.012"/><geometry><capsule radius="0.00705" length="0.024"/></geometry></collision>
  </link>
  <joint name="robot0:MFJ0" type="revolute"><parent link="mfmiddle"/><child link="mfdistal"/><origin xyz="0 0 0.025"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>

  <link name="rfknuckle"/>
  <joint name="robot0:RFJ3" type="revolute"><parent link="palm"/><child link="rfknuckle"/><origin xyz="-0.011 0 0.095"/>
    <axis xyz="0 1 0"/><limit lower="-0.349" upper="0.349" effort="1" velocity="1"/></joint>
  <link name="rfproximal">
    <collision><origin xyz="0 0 0.0225"/><geometry><capsule radius="0.01" length="0.045"/></geometry></collision>
  </link>
  <joint name="robot0:RFJ2" type="revolute"><parent link="rfknuckle"/><child link="rfproximal"/><origin xyz="0 0 0"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="rfmiddle">
    <collision><origin xyz="0 0 0.0125"/><geometry><capsule radius="0.00805" length="0.025"/></geometry></collision>
  </link>
  <joint name="robot0:RFJ1" type="revolute"><parent link="rfproximal"/><child link="rfmiddle"/><origin xyz="0 0 0.045"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="rfdistal">
    <collision><origin xyz="0 0 0.012"/><geometry><capsule radius="0.00705" length="0.024"/></geometry></collision>
  </link>
  <joint name="robot0:RFJ0" type="revolute"><parent link="rfmiddle"/><child link="rfdistal"/><origin xyz="0 0 0.025"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>

  <link name="lfmetacarpal">
    <collision><origin xyz="-0.0165 0 0.01"/><geometry><box size="0.019 0.0222 0.05"/></geometry></collision>
  </link>
  <joint name="robot0:LFJ4" type="revolute"><parent link="palm"/><child link="lfmetacarpal"/><origin xyz="-0.017 0 0.044"/>
    <axis xyz="0.571 0 0.821"/><limit lower="0" upper="0.785" effort="1" velocity="1"/></joint>
  <link name="lfknuckle"/>
  <joint name="robot0:LFJ3" type="revolute"><parent link="lfmetacarpal"/><child link="lfknuckle"/><origin xyz="-0.017 0 0.044"/>
    <axis xyz="0 1 0"/><limit lower="-0.349" upper="0.349" effort="1" velocity="1"/></joint>
  <link name="lfproximal">
    <collision><origin xyz="0 0 0.0225"/><geometry><capsule radius="0.01" length="0.045"/></geometry></collision>
  </link>
  <joint name="robot0:LFJ2" type="revolute"><parent link="lfknuckle"/><child link="lfproximal"/><origin xyz="0 0 0"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="lfmiddle">
    <collision><origin xyz="0 0 0.0125"/><geometry><capsule radius="0.00805" length="0.025"/></geometry></collision>
  </link>
  <joint name="robot0:LFJ1" type="revolute"><parent link="lfproximal"/><child link="lfmiddle"/><origin xyz="0 0 0.045"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>
  <link name="lfdistal">
    <collision><origin xyz="0 0 0.012"/><geometry><capsule radius="0.00705" length="0.024"/></geometry></collision>
  </link>
  <joint name="robot0:LFJ0" type="revolute"><parent link="lfmiddle"/><child link="lfdistal"/><origin xyz="0 0 0.025"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.571" effort="1" velocity="1"/></joint>

  <link name="thbase"/>
  <joint name="robot0:THJ4" type="revolute"><parent link="palm"/><child link="thbase"/><origin xyz="0.034 -0.009 0.029" rpy="0 0.785 0"/>
    <axis xyz="0 0 -1"/><limit lower="-1.047" upper="1.047" effort="1" velocity="1"/></joint>
  <link name="thproximal">
    <collision><origin xyz="0 0 0.019"/><geometry><capsule radius="0.013" length="0.038"/></geometry></collision>
  </link>
  <joint name="robot0:THJ3" type="revolute"><parent link="thbase"/><child link="thproximal"/><origin xyz="0 0 0"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="1.222" effort="1" velocity="1"/></joint>
  <link name="thhub"/>
  <joint name="robot0:THJ2" type="revolute"><parent link="thproximal"/><child link="thhub"/><origin xyz="0 0 0.038"/>
    <axis xyz="1 0 0"/><limit lower="-0.209" upper="0.209" effort="1" velocity="1"/></joint>
  <link name="thmiddle">
    <collision><origin xyz="0 0 0.016"/><geometry><capsule radius="0.011" length="0.032"/></geometry></collision>
  </link>
  <joint name="robot0:THJ1" type="revolute"><parent link="thhub"/><child link="thmiddle"/><origin xyz="0 0 0"/>
    <axis xyz="0 1 0"/><limit lower="-0.524" upper="0.524" effort="1" velocity="1"/></joint>
  <link name="thdistal">
    <collision><origin xyz="0 0 0.013"/><geometry><capsule radius="0.00918" length="0.026"/></geometry></collision>
  </link>
  <joint name="robot0:THJ0" type="revolute"><parent link="thmiddle"/><child link="thdistal"/><origin xyz="0 0 0.032"/>
    <axis xyz="0 1 0"/><limit lower="-1.571" upper="0" effort="1" velocity="1"/></joint>
</robot>
