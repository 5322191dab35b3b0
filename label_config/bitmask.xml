<View>
  <Style>.report { display: block !important; max-height: 76px; overflow-y: auto; }</Style>
  <!-- The first tool is the default one. This one draws nothing, so a click selects a region. -->
  <EllipseLabels name="select" toName="image" smart="false"/>
  <BitmaskLabels name="label" toName="image" smart="false">
    <Label value="Person" background="#E6194B" hint="Include what the person carries."/>
    <Label value="Car" background="#2F6FED"/>
  </BitmaskLabels>
  <!-- visibleWhen keeps InsightSeg's report out of annotations and exports; the style shows it all the same. -->
  <View className="report" visibleWhen="choice-selected">
    <TextArea name="insightseg" toName="image" maxSubmissions="0"/>
  </View>
  <Image name="image" value="$image" zoom="true" zoomControl="true" maxHeight="calc(100vh - 330px)"/>
  <KeyPoint name="click" toName="image" smartOnly="true" strokeWidth="8" opacity="1" fillColor="#00A6FF" strokeColor="#FFFFFF"/>
  <Rectangle name="box" toName="image" smartOnly="true" strokeWidth="2" fillColor="#00A6FF" strokeColor="#00A6FF" opacity="0"/>
  <TextArea name="why" toName="image" perRegion="true" rows="1" placeholder="Why did you change this region? (optional)"/>
</View>
