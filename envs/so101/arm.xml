<!-- The SO-101 in boxes. Link frames, joint ranges, masses, inertias and servo constants are the figures published by
     TheRobotStudio (SO-ARM100, "new calibration": zero is the middle of each range). -->
<mujoco model="so101">
  <compiler angle="radian"/>
  <!-- Elliptic cones and a high impratio stop a pinched cube from creeping out of the jaws. -->
  <option integrator="implicitfast" cone="elliptic" impratio="10" tolerance="1e-6"/>
  <!-- No shadows, multisampling or subdivided faces: on a software renderer they cost many times the frame itself. -->
  <visual>
    <quality shadowsize="0" offsamples="0" numslices="12" numstacks="2" numquads="1"/>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
    <map znear="0.01" zfar="10"/>
  </visual>
  <statistic extent="0.6"/>

  <default>
    <joint damping="0.6" frictionloss="0.052" armature="0.028"/>
    <position kp="998.22" kv="2.731" forcerange="-3.35 3.35" inheritrange="1"/>
    <geom type="box" solref="0.014 1" solimp="0.95 0.99 0.001"/>
    <!-- The arm touches the table and the objects, but not itself. -->
    <default class="printed">
      <geom rgba="1 0.82 0.12 1" contype="1" conaffinity="0"/>
      <default class="trim"><geom contype="0"/></default>
      <default class="servo"><geom rgba="0.1 0.1 0.1 1" contype="0"/></default>
    </default>
  </default>

  <worldbody>
    <light name="lamp" directional="true" dir="-0.3 0.3 -1" diffuse="0.45 0.45 0.45" specular="0 0 0" castshadow="false"/>
    <geom name="table" type="plane" size="2 2 4" rgba="0.72 0.76 0.78 1"/>

    <body name="base" childclass="printed">
      <geom class="trim" pos="0.021 0 0.008" size="0.0435 0.0555 0.008"/>
      <geom class="trim" pos="0 0 0.042" size="0.028 0.025 0.027"/>
      <geom class="servo" pos="0.0263 0 0.044" size="0.0227 0.0124 0.0198"/>

      <body name="shoulder" pos="0.0388353 0 0.0624" quat="0 0 1 0">
        <joint name="shoulder_pan" range="-1.919862 1.919862"/>
        <inertial mass="0.1" pos="-0.03076 0 -0.02527" diaginertia="8.376e-5 8.104e-5 2.398e-5"/>
        <geom class="trim" pos="-0.019 0 -0.021" size="0.031 0.025 0.015"/>
        <geom class="trim" pos="-0.038 0 0.02" size="0.009 0.023 0.026"/>
        <geom class="servo" pos="-0.0304 0 -0.0417" size="0.0124 0.0198 0.0227"/>

        <body name="upper_arm" pos="-0.0303992 -0.0182778 -0.0542" quat="1 -1 -1 -1">
          <joint name="shoulder_lift" range="-1.745329 1.745329"/>
          <inertial mass="0.103" pos="-0.08985 -0.00838 0.01841" diaginertia="4.08e-5 1.473e-4 1.425e-4"/>
          <geom pos="-0.079 0 0.019" size="0.051 0.012 0.024"/>
          <geom class="trim" pos="-0.014 0 -0.007" size="0.026 0.012 0.005"/>
          <geom class="trim" pos="-0.014 0 0.045" size="0.026 0.012 0.005"/>
          <geom class="servo" pos="-0.1126 -0.0155 0.0183" size="0.0124 0.0227 0.0198"/>

          <body name="lower_arm" pos="-0.11257 -0.028 0" quat="1 0 0 1">
            <joint name="elbow_flex" range="-1.69 1.69"/>
            <inertial mass="0.104" pos="-0.09807 0.00324 0.01828" diaginertia="2.874e-5 1.598e-4 1.453e-4"/>
            <geom pos="-0.073 0 0.019" size="0.045 0.012 0.024"/>
            <geom class="trim" pos="-0.014 0 -0.007" size="0.026 0.012 0.005"/>
            <geom class="trim" pos="-0.014 0 0.045" size="0.026 0.012 0.005"/>
            <geom class="servo" pos="-0.1224 0.0052 0.0183" size="0.0227 0.0124 0.0198"/>

            <body name="wrist" pos="-0.1349 0.0052 0" quat="1 0 0 -1">
              <joint name="wrist_flex" range="-1.658063 1.658063"/>
              <inertial mass="0.079" pos="0 -0.03861 0.02812" diaginertia="3.683e-5 2.539e-5 2.1e-5"/>
              <geom class="trim" pos="0 -0.01 -0.005" size="0.012 0.022 0.004"/>
              <geom class="trim" pos="0 -0.01 0.046" size="0.012 0.022 0.004"/>
              <geom pos="-0.002 -0.03 0.022" size="0.017 0.008 0.031"/>
              <geom class="servo" pos="0 -0.0428 0.0306" size="0.0124 0.0198 0.0227"/>

              <body name="gripper" pos="0 -0.0611 0.0181" quat="0.0172091 -0.0172091 0.706897 0.706897">
                <joint name="wrist_roll" range="-2.743847 2.841206"/>
                <inertial mass="0.087" pos="0.00021 0.00025 -0.02519" diaginertia="2.751e-5 4.337e-5 3.451e-5"/>
                <geom class="trim" pos="-0.003 0 -0.006" size="0.032 0.024 0.005"/>
                <geom pos="-0.024 0 -0.026" size="0.011 0.024 0.015"/>
                <geom class="servo" pos="0.0077 0 -0.0234" size="0.0227 0.0198 0.0124"/>
                <geom pos="-0.02 0 -0.06" size="0.0075 0.009 0.022" euler="0 -0.2 0"/>
                <geom name="fixed_pad" pos="-0.0124 0 -0.0924" size="0.0045 0.0065 0.012"/>
                <site name="gripperframe" pos="-0.0079 -0.000218 -0.098127" quat="1 0 1 0" group="3"/>

                <body name="jaw" pos="0.0202 0.0188 -0.0234" quat="1 1 0 0">
                  <joint name="gripper" range="-0.174533 1.745329"/>
                  <inertial mass="0.012" pos="-0.00157 -0.03002 0.01928" diaginertia="6.614e-6 1.89e-6 5.287e-6"/>
                  <geom class="trim" pos="0 -0.007 0.0189" size="0.01 0.017 0.024"/>
                  <geom pos="-0.001 -0.042 0.0189" size="0.007 0.02 0.0085"/>
                  <geom name="moving_pad" pos="-0.0078 -0.071 0.0189" size="0.0045 0.011 0.0065"/>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="shoulder_pan"/>
    <position joint="shoulder_lift"/>
    <position joint="elbow_flex"/>
    <position joint="wrist_flex"/>
    <position joint="wrist_roll"/>
    <!-- lerobot limits the real gripper to about half of the servo's torque. -->
    <position joint="gripper" forcerange="-1.5 1.5"/>
  </actuator>
</mujoco>
