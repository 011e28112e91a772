<!-- Doxygen's usual layout, but with the description first, and then the settings. -->
<doxygenlayout version="1.0">
  <navindex>
    <tab type="mainpage" title="Overview"/>
    <tab type="namespacelist" title="Namespaces"/>
    <tab type="concepts"/>
    <tab type="classlist" title="Classes"/>
    <tab type="filelist" title="Headers"/>
    <tab type="globals" title="Macros"/>
  </navindex>
  <class>
    <includes/>
    <detaileddescription title="Description"/>
    <inheritancegraph visible="$CLASS_GRAPH"/>
    <memberdecl>
      <publicattributes title="Settings and data"/>
      <publictypes title="Types"/>
      <publicmethods title="Functions"/>
      <publicstaticmethods title="Static functions"/>
      <publicstaticattributes title="Constants"/>
      <nestedclasses/>
    </memberdecl>
    <memberdef>
      <variables/>
      <typedefs/>
      <enums/>
      <constructors/>
      <functions/>
    </memberdef>
  </class>
  <namespace>
    <detaileddescription title="Description"/>
    <memberdecl>
      <nestednamespaces/>
      <classes/>
      <concepts/>
      <typedefs/>
      <enums/>
      <functions/>
      <variables/>
    </memberdecl>
    <memberdef>
      <typedefs/>
      <enums/>
      <functions/>
      <variables/>
    </memberdef>
  </namespace>
  <concept>
    <includes/>
    <detaileddescription title="Description"/>
  </concept>
  <file>
    <detaileddescription title="Description"/>
    <sourcelink/>
    <memberdecl>
      <classes/>
      <concepts/>
      <defines/>
      <typedefs/>
      <enums/>
      <functions/>
      <variables/>
    </memberdecl>
    <memberdef>
      <defines/>
    </memberdef>
  </file>
</doxygenlayout>
